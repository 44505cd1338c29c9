# Ordinary clips, for a start pose that tools/hard_cases.py puts 5° and 2 cm off.
defaults: [case, _self_]

event: none
