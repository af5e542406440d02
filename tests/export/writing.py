from dist_lp.export.tables import Output, Partitions, write_table


def write(tables, location, **options):
    return write_table(Partitions.of(tables), Output(str(location), **options))
