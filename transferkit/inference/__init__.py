"""From a saved run to predictions. Nothing here needs Lightning."""
