"""Import and export of events, items and users. `importer` orders the steps of an import.

readers          a file, an archive or a query -> cells
columns          which column holds which field
parsers          cells -> values
interpretation   what rows mean together, such as an order's status or a variant's product
records          runs those over batches -> validated records
events, merging  validated events, or items and users -> the store
"""
