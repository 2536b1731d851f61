// Package image tests the OCI image that ./task package leaves in dist/. Run it with ./task package:verify.
package image
