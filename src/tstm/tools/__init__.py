"""Commands that train nothing: doctor, data check, mask and preview."""
