// Package service has the I/O that single features need. A feature only decides; its service carries the decisions to
// the kernel or the switch on a goroutine of its own, and brings facts back. Each implements drive.Service.
package service
