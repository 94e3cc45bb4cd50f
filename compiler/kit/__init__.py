"""What a volunteer's board is asked: whether each construct that we emit works, and how long some probes take."""
