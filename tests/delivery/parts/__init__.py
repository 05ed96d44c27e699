"""The destinations that the tests deliver to, and the steps that many tests take."""
