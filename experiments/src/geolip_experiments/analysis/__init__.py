"""What is learnt from a run afterwards: the doctor's findings, inspection and alignment."""
