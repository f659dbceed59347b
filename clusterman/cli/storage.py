import typer

app = typer.Typer(help="Create the tables, and move a pool's data.", no_args_is_help=True)
