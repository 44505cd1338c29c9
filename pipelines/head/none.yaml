# @package _global_
# Switches the learnt stages off.
head: null
