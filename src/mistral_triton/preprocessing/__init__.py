"""Step 1: a request becomes prompt ids, a grammar, sampling settings and a parse plan."""
