defaults:
  - captra
  - override temporal: dtm
