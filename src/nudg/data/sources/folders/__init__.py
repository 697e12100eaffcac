"""Images whose folders say what they are."""
