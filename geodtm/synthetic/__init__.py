"""The scene generator: RGB-D clips with exact poses, masks and visibility."""
