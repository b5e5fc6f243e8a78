"""The explainer for a browser: its graphs, its runtime, and the scripts that drive them."""
