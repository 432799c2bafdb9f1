"""From a few prompts on footage to a mask data set, with SAM 2."""
