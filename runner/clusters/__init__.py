"""The clusters that a run can be handed to, one folder each."""
