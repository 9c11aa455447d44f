"""Where sizes come from, the probes that stand in for free ones, and the verdict on a failure."""
