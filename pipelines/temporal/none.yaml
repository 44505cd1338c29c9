# No use of history, but the layers that host DTM are kept.
_target_: geodtm.dtm.NoHistory
