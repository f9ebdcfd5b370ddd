"""Times pullback beside its peers, in one run and on the same threads."""
