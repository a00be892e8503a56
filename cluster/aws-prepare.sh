#!/usr/bin/env bash
# Once for an account, before `ray up cluster/aws.yaml`: bash cluster/aws-prepare.sh BUCKET
# It makes the bucket, the two instance profiles and the role for spot instances.
set -euo pipefail
bucket=${1:?name the new bucket}

policy() { echo '{"Version":"2012-10-17","Statement":[{"Effect":"Allow",'"$1"'}]}'; }
allow() {
  aws iam put-role-policy --role-name "$1" --policy-name "$2" --policy-document "$(policy "$3")"
}

aws s3 mb "s3://$bucket"
for role in infotune-head infotune-worker; do
  aws iam create-role --role-name "$role" --assume-role-policy-document \
    "$(policy '"Principal":{"Service":"ec2.amazonaws.com"},"Action":"sts:AssumeRole"')"
  allow "$role" bucket '"Action":["s3:ListBucket","s3:*Object","s3:AbortMultipartUpload"],
    "Resource":["arn:aws:s3:::'"$bucket"'","arn:aws:s3:::'"$bucket"'/*"]'
  aws iam create-instance-profile --instance-profile-name "$role"
  aws iam add-role-to-instance-profile --instance-profile-name "$role" --role-name "$role"
done
allow infotune-head nodes '"Action":["ec2:Describe*","ec2:RunInstances","ec2:TerminateInstances",
  "ec2:CreateTags","ssm:GetParameters"],"Resource":"*"'
allow infotune-head pass '"Action":"iam:PassRole","Resource":"arn:aws:iam::*:role/infotune-*"'

# An account that has used spot instances has this role already.
if [[ -z $(aws iam list-roles --path-prefix /aws-service-role/spot.amazonaws.com/ \
  --query 'Roles[].RoleName' --output text) ]]; then
  aws iam create-service-linked-role --aws-service-name spot.amazonaws.com
fi
