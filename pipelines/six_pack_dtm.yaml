defaults:
  - six_pack
  - override temporal: dtm
