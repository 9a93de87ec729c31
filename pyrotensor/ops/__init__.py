"""Pure tensor algebra, with no Pyro and no pandas. All the speed lives here."""
