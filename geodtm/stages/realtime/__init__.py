"""The encoder, head and refinement of `realtime`."""
