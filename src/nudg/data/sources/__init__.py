"""One reader for each place that images come from. Every reader returns a `Listing`."""
