import contextlib

import boto3
from moto.server import ThreadedMotoServer


@contextlib.contextmanager
def serve_dynamodb():
    """A client of a moto server on loopback. Its tables are deleted afterwards, since moto's outlive the server."""
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    try:
        endpoint = f"http://127.0.0.1:{server.get_host_and_port()[1]}"
        client = boto3.Session().client("dynamodb", region_name="us-west-2", endpoint_url=endpoint)
        yield client
        for table in client.list_tables()["TableNames"]:
            client.delete_table(TableName=table)
    finally:
        server.stop()
