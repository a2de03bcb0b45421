"""The searches of `dlm explain` that only a model allows."""
