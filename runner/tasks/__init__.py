"""Scores on labelled data. The host makes the batches and scores the outputs; the release only runs them."""
