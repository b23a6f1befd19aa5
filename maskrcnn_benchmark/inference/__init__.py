"""From weights to graphs: the Predictor, its inputs and outputs, and export."""
