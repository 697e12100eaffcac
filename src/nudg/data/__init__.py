"""From a folder, manifest or hub to batches on the device."""
