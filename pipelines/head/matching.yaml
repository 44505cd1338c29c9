_target_: geodtm.stages.matching_head.MatchingHead
descriptor: 24
hidden: 32
rounds: 3
