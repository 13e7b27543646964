"""Prints aws-signatures.jsonl, with made-up keys and without any connection.

It needs `pip install aws-msk-iam-sasl-signer-python`, which brings botocore.
"""

import base64
import datetime
import json
import random
from unittest import mock

from aws_msk_iam_sasl_signer import MSKAuthTokenProvider as signer
from botocore.auth import SigV4QueryAuth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials

random.seed(1)
for number, region in enumerate(["us-east-1", "eu-central-1", "ap-southeast-2", "cn-north-1"] * 2):
    made_up = lambda size: base64.b64encode(random.randbytes(size)).decode()
    session = made_up(40) + "+/" if number >= 4 else None
    vector = {"id": f"EXAMPLE{number}", "secret": made_up(30), "session": session, "region": region}
    vector["time"] = random.randrange(1_600_000_000, 2_200_000_000)
    vector["agent"] = signer.__get_user_agent__()
    vector["endpoint"] = f"https://sts.{region}.amazonaws.com" if number % 2 else "http://127.0.0.1:4566"
    vector["role"] = "arn:aws:iam::123456789012:role/a path/é+=,.@-_~"
    keys = Credentials(vector["id"], vector["secret"], session)
    now = datetime.datetime.fromtimestamp(vector["time"], datetime.UTC)
    with mock.patch("botocore.auth.get_current_datetime", return_value=now):
        vector["token"] = signer.__construct_auth_token(region, keys)[0]
        query = {"Action": "AssumeRole", "RoleArn": vector["role"]}
        request = AWSRequest(method="GET", url=vector["endpoint"] + "/", params=query)
        SigV4QueryAuth(keys, "sts", region, expires=900).add_auth(request)
        vector["presigned"] = request.url
    print(json.dumps(vector))
