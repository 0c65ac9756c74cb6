"""Makes calls under the guards, and gathers their outputs, stages and gradients."""
