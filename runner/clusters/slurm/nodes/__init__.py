"""One job on several nodes of an allocation."""
