"""One writer for each result, and the guard of the folder that they write to."""
