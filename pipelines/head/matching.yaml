_target_: geodtm.stages.realtime.head.MatchingHead
descriptor: 24
hidden: 32
rounds: 2
attention: 2 # transformer blocks
