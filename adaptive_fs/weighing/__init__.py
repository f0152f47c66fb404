"""The biased walkers that weigh the states, and the shots that time them."""
