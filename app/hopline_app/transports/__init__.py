"""Each way in for live audio. A transport only translates between its wire and a call."""
