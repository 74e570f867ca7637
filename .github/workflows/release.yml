# Publishes a release for each tag such as v0.1.0: the archives, and the images for amd64 and arm64.
#
# The repository needs the variable REGISTRY, as HOST/NAMESPACE, and the secrets REGISTRY_USER and
# REGISTRY_TOKEN. Set the variable ETCD_BASE to etcd's official image, or that image is left out.
name: release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

env:
  REGISTRY: ${{ vars.REGISTRY }}
  ETCD_BASE: ${{ vars.ETCD_BASE }}
  IMAGES: slotinit galera postgres valkey redis mongodb rabbitmq nats ${{ vars.ETCD_BASE && 'etcd' || '' }}

jobs:
  build:
    strategy:
      matrix:
        include:
          - {arch: amd64, runner: ubuntu-24.04}
          - {arch: arm64, runner: ubuntu-24.04-arm}
    runs-on: ${{ matrix.runner }}
    steps:
      - uses: actions/checkout@v4
      - name: Check that the tag is the version
        run: grep -x "version = \"${GITHUB_REF_NAME#v}\"" Cargo.toml
      - name: Build the archive
        run: images/release
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.arch }}
          path: target/release-files/*.tar.gz
      - name: Build and push the images
        env:
          ARCH: ${{ matrix.arch }}
          REGISTRY_USER: ${{ secrets.REGISTRY_USER }}
          REGISTRY_TOKEN: ${{ secrets.REGISTRY_TOKEN }}
        run: |
          docker login --username "$REGISTRY_USER" --password-stdin "${REGISTRY%%/*}" <<<"$REGISTRY_TOKEN"
          for name in $IMAGES; do
            image=$REGISTRY/$name:${GITHUB_REF_NAME#v}-$ARCH
            case $name in
              slotinit) docker tag "slotinit/slotinit:${GITHUB_REF_NAME#v}" "$image" ;;
              etcd) target/release/slotinit image etcd --base "$ETCD_BASE" | docker build --tag "$image" - ;;
              *) target/release/slotinit image "$name" | docker build --tag "$image" - ;;
            esac
            docker run --rm --entrypoint "$([[ $name != slotinit ]] || echo /)slotinit" "$image" --version
            docker push "$image"
          done

  publish:
    needs: build
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/checkout@v4
      - uses: actions/download-artifact@v4
        with:
          path: files
          merge-multiple: true
      - name: Give the two images of each kind one name
        env:
          REGISTRY_USER: ${{ secrets.REGISTRY_USER }}
          REGISTRY_TOKEN: ${{ secrets.REGISTRY_TOKEN }}
        run: |
          docker login --username "$REGISTRY_USER" --password-stdin "${REGISTRY%%/*}" <<<"$REGISTRY_TOKEN"
          for name in $IMAGES; do
            image=$REGISTRY/$name:${GITHUB_REF_NAME#v}
            docker buildx imagetools create --tag "$image" "$image-amd64" "$image-arm64"
          done
      - name: Publish the release
        env:
          GH_TOKEN: ${{ github.token }}
        run: |
          sed "s|REPOSITORY_URL|$GITHUB_SERVER_URL/$GITHUB_REPOSITORY|" examples/portainer.json >files/portainer.json
          (cd files && sha256sum -- *.tar.gz >SHA256SUMS)
          gh release create "$GITHUB_REF_NAME" --verify-tag --notes-file CHANGELOG.md files/*
