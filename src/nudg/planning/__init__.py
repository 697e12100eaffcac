"""From what the user asked for to a plan, without opening an image."""
