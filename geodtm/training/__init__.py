"""Training a pipeline's network on clips with known poses."""
