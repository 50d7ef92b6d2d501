"""The steps from a distribution to its loss, for each way in which a model is put together."""
