"""What every other layer stands on: errors, settings, devices, seeds, files and progress."""
