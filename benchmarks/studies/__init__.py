"""Each module measures one subject and makes its tables. The runner imports them all."""
