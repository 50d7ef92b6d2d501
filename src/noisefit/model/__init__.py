"""What is assumed of the response: its family, how it was observed, and the parameters of both."""
