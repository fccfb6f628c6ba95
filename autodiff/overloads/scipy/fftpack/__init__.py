"""scipy.fftpack."""
