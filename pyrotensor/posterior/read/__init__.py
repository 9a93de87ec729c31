"""What people read off a fit: factors, coefficients, summaries and exports."""
