"""From a scanner's files to a dataset: finding visits, pseudonyms, registration, bias fields and skull stripping."""
