"""The parts that the loop is made of."""
