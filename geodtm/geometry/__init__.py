"""Pure geometry. Column vectors, metres, radians; camera x right, y down, z forward."""
