"""A managed node group on moto, whose own EKS makes no Auto Scaling group. DescribeNodegroup is staged."""

import json

LINUX, OTHER_LINUX, WINDOWS = "ami-1e749f67", "ami-35e92e4c", "ami-12c6146b"


def add_node_group(aws, name, desired=0, *, cluster="lab", described=None, **settings):
    """Its Auto Scaling group is eks-NAME. Returns EKS's description, which a test may change."""
    tags = {"eks:cluster-name": cluster, "eks:nodegroup-name": name}
    aws.add_group(f"eks-{name}", desired, tags=tags, **settings)
    return describe_node_group(aws, name, cluster, described)


def describe_node_group(aws, name, cluster="lab", described=None):
    description = {"status": "ACTIVE", "capacityType": "ON_DEMAND", "amiType": "AL2023_x86_64_STANDARD"}
    description |= described or {}
    others = aws.door.spoil.get("DescribeNodegroup", lambda call: None)

    def reply(call):
        if call["Path"] != f"/clusters/{cluster}/node-groups/{name}":
            return others(call)
        return 200, json.dumps({"nodegroup": description})

    aws.door.spoil["DescribeNodegroup"] = reply
    return description


def new_version(aws, group, default=True, **data):
    """moto tags each new instance of a group with the template's default version, whichever the group uses."""
    template = {"LaunchTemplateName": f"{group}-template"}
    data = {"ImageId": LINUX, "InstanceType": "m5.xlarge", **data}
    version = aws.ec2.create_launch_template_version(**template, LaunchTemplateData=data)["LaunchTemplateVersion"]
    if default:
        aws.ec2.modify_launch_template(**template, DefaultVersion=str(version["VersionNumber"]))
