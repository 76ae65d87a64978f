AWSTemplateFormatVersion: "2010-09-09"
Description: >-
  A private bucket for dancerec, and the roles of a Ray cluster's nodes.
  They can read corpora/, and write only to features/ and runs/.

Parameters:
  ClusterName:
    Type: String
    Default: dancerec
    Description: The cluster_name in cluster/aws.yaml. The head can end only that cluster's nodes.
  ImageRepository:
    Type: String
    Default: dancerec
    Description: The ECR repository that holds the image.

Resources:
  Bucket:
    Type: AWS::S3::Bucket
    DeletionPolicy: Retain
    UpdateReplacePolicy: Retain
    Properties:
      PublicAccessBlockConfiguration:
        BlockPublicAcls: true
        BlockPublicPolicy: true
        IgnorePublicAcls: true
        RestrictPublicBuckets: true
      OwnershipControls:
        Rules:
          - ObjectOwnership: BucketOwnerEnforced
      BucketEncryption:
        ServerSideEncryptionConfiguration:
          - ServerSideEncryptionByDefault:
              SSEAlgorithm: AES256
      LifecycleConfiguration:
        Rules:
          - Status: Enabled
            AbortIncompleteMultipartUpload:
              DaysAfterInitiation: 1

  OnlyOverTls:
    Type: AWS::S3::BucketPolicy
    Properties:
      Bucket: !Ref Bucket
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Deny
            Principal: "*"
            Action: s3:*
            Resource: [!GetAtt Bucket.Arn, !Sub "${Bucket.Arn}/*"]
            Condition:
              Bool:
                aws:SecureTransport: "false"

  JobPolicy:
    Type: AWS::IAM::ManagedPolicy
    Properties:
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Action: s3:ListBucket
            Resource: !GetAtt Bucket.Arn
          - Effect: Allow
            Action: s3:GetObject
            Resource: !Sub "${Bucket.Arn}/corpora/*"
          - Effect: Allow
            Action: [s3:GetObject, s3:PutObject, s3:DeleteObject, s3:AbortMultipartUpload]
            Resource: [!Sub "${Bucket.Arn}/features/*", !Sub "${Bucket.Arn}/runs/*"]
          - Effect: Allow
            Action: [ecr:BatchGetImage, ecr:GetDownloadUrlForLayer]
            Resource: !Sub "arn:${AWS::Partition}:ecr:${AWS::Region}:${AWS::AccountId}:repository/${ImageRepository}"
          - Effect: Allow
            Action: ecr:GetAuthorizationToken  # takes no narrower resource
            Resource: "*"

  WorkerRole:
    Type: AWS::IAM::Role
    Properties:
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement:
          - {Effect: Allow, Principal: {Service: ec2.amazonaws.com}, Action: "sts:AssumeRole"}
      ManagedPolicyArns: [!Ref JobPolicy]

  HeadRole:
    Type: AWS::IAM::Role
    Properties:
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement:
          - {Effect: Allow, Principal: {Service: ec2.amazonaws.com}, Action: "sts:AssumeRole"}
      ManagedPolicyArns: [!Ref JobPolicy]
      Policies:
        - PolicyName: autoscaler
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              - Effect: Allow
                Action: ec2:Describe*  # takes no narrower resource
                Resource: "*"
              - Effect: Allow
                Action: ec2:RunInstances
                Resource: !Sub "arn:${AWS::Partition}:ec2:${AWS::Region}:*:*"
              - Effect: Allow
                Action: ec2:CreateTags
                Resource: !Sub "arn:${AWS::Partition}:ec2:${AWS::Region}:${AWS::AccountId}:*"
                Condition:
                  StringEquals:
                    ec2:CreateAction: RunInstances
              - Effect: Allow
                Action: [ec2:CreateTags, ec2:TerminateInstances]
                Resource: !Sub "arn:${AWS::Partition}:ec2:${AWS::Region}:${AWS::AccountId}:instance/*"
                Condition:
                  StringEquals:
                    ec2:ResourceTag/ray-cluster-name: !Ref ClusterName
              - Effect: Allow
                Action: iam:CreateServiceLinkedRole  # an account's first spot request does so
                Resource: !Sub "arn:${AWS::Partition}:iam::${AWS::AccountId}:role/aws-service-role/spot.amazonaws.com/*"
                Condition:
                  StringEquals:
                    iam:AWSServiceName: spot.amazonaws.com
              - Effect: Allow
                Action: iam:PassRole
                Resource: !GetAtt WorkerRole.Arn

  WorkerProfile:
    Type: AWS::IAM::InstanceProfile
    Properties:
      Roles: [!Ref WorkerRole]

  HeadProfile:
    Type: AWS::IAM::InstanceProfile
    Properties:
      Roles: [!Ref HeadRole]

Outputs:
  Bucket:
    Value: !Ref Bucket
  HeadProfile:
    Value: !Ref HeadProfile
  WorkerProfile:
    Value: !Ref WorkerProfile
  JobPolicy:
    Description: For the Kubernetes service account's role.
    Value: !Ref JobPolicy
