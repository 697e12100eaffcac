"""One thin file a command. Each imports its work only when run, and this is the only layer that prints."""
