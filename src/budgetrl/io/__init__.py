"""Tables, logs and Gymnasium environments, in and out."""
