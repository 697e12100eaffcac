"""From rows of the catalog to tensors on the device."""
